"""All changes to other libraries' Python. `table/` lists them, and `patch.py` makes them."""
