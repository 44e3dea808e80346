"""Move a Hermes Agent tree onto hermes_procid: `python -m hermes_procid.adopt DIR`.

`places` says what changes, `edits` how one place is edited, `tidy` what follows from the edits,
and `plan` which changes are made. None of it is public API.
"""
