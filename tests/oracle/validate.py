"""Print a line for each result in a JSON list that does not fit a JSON Schema. Usage: validate.py SCHEMA RESULTS"""

import json
import sys
from pathlib import Path

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match

schema, results = (json.loads(Path(path).read_text()) for path in sys.argv[1:])
Draft202012Validator.check_schema(schema)
validator = Draft202012Validator(schema)
for index, result in enumerate(results):
    if error := best_match(validator.iter_errors(result)):
        print(f"{index}: {result['kind']} at {error.json_path}: {error.message[-300:]}")
