# GSM8K (Cobbe et al., 2021, arXiv:2110.14168), zero-shot.
#   GSM8K=path/to/test.jsonl evalray run gsm8k --model openai/NAME
description: Grade-school maths, scored by the final number.
models: [openai/gpt-4o-mini]
generation: {temperature: 0, max_tokens: 1024}
tasks:
  inline:
    gsm8k:
      dataset:
        path: ${GSM8K:-hf://datasets/openai/gsm8k}
        subset: main
        split: test
        fields: {target: answer}
        prompt: |
          {{ question }}

          Work it out, then end with a line of the form "#### NUMBER".
      evaluators: [numeric]
