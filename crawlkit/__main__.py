import os
import sys

# `python -m` looks in the current folder first, where a spider may be called csv.py or code.py.
if sys.path[0] == os.getcwd():
    sys.path.append(sys.path.pop(0))

from crawlkit.cli.main import main

sys.exit(main())
