task1_next:
- '<DEFINITION>


  <INPUT>'
