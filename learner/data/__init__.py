"""From files to blocks of hashed rows."""
