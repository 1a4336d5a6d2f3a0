colour:
- 'What colour is <REGION>?


  <OPTION>'
- Pick the colour of <REGION>. <OPTION>
echo:
- 'Repeat: <TEXT>'
- Say <TEXT>
find:
- Where is the <TEXT> square?
- Find the <TEXT> square.
