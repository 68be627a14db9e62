"""All changes to other libraries' Python. `table.py` lists them, and `patch.py` makes them."""
