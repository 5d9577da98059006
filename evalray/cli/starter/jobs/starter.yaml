# Every model answers every case in each variant.
#   evalray run starter --model openai/NAME --out runs/starter
#   evalray compare runs/starter --baseline baseline
models: [openai/gpt-4o-mini]
variants:
  baseline:
  terse: {task_parameters: {system_message: Reply with the number only.}}
tasks:
  inline:
    sums:
      dataset: ../cases.csv
      evaluators: [numeric]
