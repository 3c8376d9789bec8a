"""Field-by-field damage to the sample model files."""

import copy
import functools
import json
import operator
from pathlib import Path

SAMPLE_DIRECTORY = Path(__file__).parents[1] / "saved" / "v1"
DELETE = object()
#: Replacements of every JSON type, numbers outside any index range, and removal.
REPLACEMENTS = [None, "text", 0.5, -1, 2**31, 10**400, [], [[]], {}, DELETE]


def read_sample(name):
    return json.loads((SAMPLE_DIRECTORY / name).read_bytes())


def list_fields(value, field=()):
    """Yield the key path of each value in a document. Only a list's first 4 items are visited."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(min(len(value), 4)):
            yield (*field, key)
            yield from list_fields(value[key], (*field, key))


def write_mutation(path, document, field, replacement):
    """Write `document` to `path`, with the value at the key path `field` replaced or deleted."""
    document = copy.deepcopy(document)
    parent = functools.reduce(operator.getitem, field[:-1], document)
    if replacement is DELETE:
        del parent[field[-1]]
    else:
        parent[field[-1]] = replacement
    path.write_text(json.dumps(document))
    return path
