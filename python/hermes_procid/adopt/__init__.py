"""Move a Hermes Agent tree onto hermes_procid: `python -m hermes_procid.adopt`.

`places` says what changes, `edits` how one place is edited, `tidy` what follows from the edits,
and `plan` which changes are made. `undo` keeps the originals, and only `transaction` writes to the
disk. None of it is public API.
"""
