import sys

from crawlkit.cli.main import main

sys.exit(main())
