# MMLU (Hendrycks et al., 2021, arXiv:2009.03300), with five examples from the question's own subject.
#   MMLU=path/to/a/copy/of/cais/mmlu evalray run mmlu --model openai/NAME
description: Multiple choice in 57 subjects, scored by the letter.
models: [openai/gpt-4o-mini]
generation: {temperature: 0, max_tokens: 64}
tasks:
  inline:
    mmlu:
      system_message: Reply to the last question with the letter of the right option, and nothing else.
      dataset:
        path: ${MMLU:-hf://datasets/cais/mmlu}
        subset: all
        split: test
        fields: {target: answer, choices: choices}
        target_is_index: true
        prompt: |
          Question ({{ subject | replace("_", " ") }}): {{ question }}
          {% for choice in choices %}
          {{ letters[loop.index0] }}. {{ choice }}
          {% endfor %}
          Answer:
        few_shot: {split: dev, count: 5, match: subject}
      evaluators: [choice(letters=ABCD)]
