# HumanEval (Chen et al., 2021, arXiv:2107.03374). The score is pass@1.
#   HUMANEVAL=path/to/HumanEval.jsonl.gz evalray run humaneval --model openai/NAME
description: Python functions, scored by their tests in a sandbox.
models: [openai/gpt-4o-mini]
generation: {temperature: 0, max_tokens: 1024}
sandbox: bubblewrap
tasks:
  inline:
    humaneval:
      func: python_tests
      dataset:
        path: ${HUMANEVAL:-hf://datasets/openai/openai_humaneval}
        split: test
        fields: {id: task_id, input: prompt, target: canonical_solution}
