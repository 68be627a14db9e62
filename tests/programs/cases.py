"""All the cases of this folder, by name. Each takes a device and returns its results."""

from tests.programs import (
    common_behaviour,
    script_imports,
    script_libraries,
    script_manners,
    script_recovery,
    script_rounding,
    selections,
    sharding,
)
from tests.support import cases_of

MODULES = (
    selections,
    common_behaviour,
    script_imports,
    script_libraries,
    script_manners,
    script_recovery,
    script_rounding,
    sharding,
)
CASES = {name: case for module in MODULES for name, case in cases_of(module).items()}
