import sys

from hyper_mt.cli import main

sys.exit(main())
