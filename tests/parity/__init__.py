"""A generated comparison of each of our forms with `subprocess`.

`scenarios` makes a list of steps from a seed. `stage` plays them one at a time in private
namespaces, and notes all that can be seen after each. `judge` holds two such traces against each
other and against `endings`. `search` repeats and shrinks what differs.
"""
