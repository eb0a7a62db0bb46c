"""From bytes to blocks of hashed sparse rows.

`storage` opens files and `splits` divides them. `formats` parses a split, and `memory` a data frame or a matrix.
For a table, `schema` gives each column a role, `filters` applies `--where`, `tables` parses the cells, and
`encoding` turns them into features. `features` hashes and crosses features, and `feature_names` inverts the hash.
"""
