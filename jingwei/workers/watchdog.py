"""A script that runs a command, prints its process ID, and kills it when whoever ran the script is gone.

The parent holds the other end of standard input, which closes however the parent dies. Only the standard
library is imported, so that the script starts at once.
"""

import os
import signal
import subprocess
import sys
import threading


def main(command: list[str]) -> None:
    parent = os.getppid()
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=sys.stderr)

    def kill_when_told() -> None:
        os.read(0, 1)
        child.kill()

    try:
        signal.signal(signal.SIGTERM, lambda *_: child.kill())
        print(child.pid, flush=True)
        threading.Thread(target=kill_when_told, daemon=True).start()
        # A process forked from the parent keeps the pipe open, so look at the parent too.
        while os.getppid() == parent:
            try:
                sys.exit(child.wait(timeout=0.1))
            except subprocess.TimeoutExpired:
                continue
    finally:
        child.kill()
        child.wait()


if __name__ == "__main__":
    main(sys.argv[1:])
