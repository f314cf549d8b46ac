"""The commands that maintain the toolchain and the cache."""

from argparse import Namespace

from stanirt.cache import inventory, manage
from stanirt.cache.doctor import doctor
from stanirt.cache.store import get_cache_directory
from stanirt.core.formatting import format_bytes, format_count


def run_install(options: Namespace) -> None:
    print(manage.install().cmdstan)


def run_doctor(options: Namespace) -> int:
    report = doctor()
    print(report)
    return 0 if report.ok else 1


def warm_cache(options: Namespace) -> None:
    executables = manage.warm(options.programs or None, native=options.native)
    print(f"{format_count(len(executables), 'program')} ready in {get_cache_directory()}")


def list_cache(options: Namespace) -> None:
    entries = inventory.entries()
    for entry in entries:
        size = format_bytes(entry.size)
        print(f"{entry.name:<21}{entry.state:<10}{entry.target:<30}{size:>9}  {entry.folder.name}")
    total_size = sum(entry.size for entry in entries)
    print(f"{format_bytes(total_size)} in {get_cache_directory()}")


def prune_cache(options: Namespace) -> None:
    removed = inventory.prune(everything=options.all)
    print(f"removed {format_count(len(removed), 'cache item')}")
