"""`python peak.py COMMAND ...` runs a command, and then prints its peak memory in bytes.

The kernel starts a process's peak at that of its parent, so the parent must be as small as this.
"""

import resource
import subprocess
import sys

if __name__ == "__main__":
    if status := subprocess.call(sys.argv[1:]):
        sys.exit(status)
    unit = 1 if sys.platform == "darwin" else 1024
    print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * unit)
