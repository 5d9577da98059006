"""The normalised form of a case. Free-form values are encoded by `evalray.core.values`."""

import pyarrow as pa

CASES = pa.schema(
    [
        ("case_id", pa.string()),
        ("case_fingerprint", pa.string()),
        ("position", pa.int64()),  # in the dataset, from 0
        ("input", pa.string()),
        ("input_type", pa.string()),
        ("expected", pa.string()),
        ("expected_type", pa.string()),
        ("metadata", pa.string()),  # a JSON object, or null
        ("case_fields", pa.string()),  # a JSON object of the Case's other fields, or null
        ("output", pa.string()),  # only with Source.output
        ("output_type", pa.string()),
    ]
)
