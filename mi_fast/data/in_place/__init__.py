"""Pictures that stay inside a file of rows.

One pass over the file notes where each picture lies, and puts that reference into its record. After that a picture
costs one read, in any order.
"""
