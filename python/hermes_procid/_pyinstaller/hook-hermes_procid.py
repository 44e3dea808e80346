"""The parts of the package that PyInstaller cannot find by following import statements."""

from PyInstaller.utils.hooks import collect_dynamic_libs, collect_submodules

# The library never imports these. An application that does gets them in the ordinary way.
TOOLS = {"__main__", "_pyinstaller", "adopt", "selftest", "testing"}

# The supervisor's executable, at the same place beside the native module as in the wheel.
binaries = collect_dynamic_libs("hermes_procid", search_patterns=["hermes-procid*"])

# The submodules that the package imports on first use.
hiddenimports = collect_submodules("hermes_procid", lambda name: TOOLS.isdisjoint(name.split(".")))
