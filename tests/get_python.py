"""Install this version of Python from conda-forge into the folder given, as an image would."""

import asyncio
import os
import sys

import rattler


async def main():
    python = f"python={sys.version_info.major}.{sys.version_info.minor}"
    records = await rattler.solve(
        ["conda-forge"], [python, "pip"], virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, sys.argv[1], show_progress=False)


asyncio.run(main())
os._exit(0)  # rattler's threads can abort the interpreter while it shuts down.
