"""Other frameworks' models as pipelines. `gradpipe.bridges` holds the functions that users call.

An importer walks its source, and looks up each operation in a table. The entries make `values` with the operations of
`arrays`, `indexing`, `windows` and `control`. A `builder` records them, and `writer` merges and names what is used.
"""
