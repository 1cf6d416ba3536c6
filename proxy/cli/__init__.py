"""The `turnguard` command."""

import sys

# Here, because the modules of this package fail on Windows as soon as they are imported.
if sys.platform == "win32":
    sys.exit("Turnguard does not run on Windows. Run it in WSL or in a container.")
