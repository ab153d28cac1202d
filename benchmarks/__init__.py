"""Each script's docstring gives its command. They time the work itself, so the cache is switched off."""

import os

os.environ["SUBPTX_CACHE_SIZE"] = "0"
