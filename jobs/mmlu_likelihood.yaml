# MMLU (Hendrycks et al., 2021, arXiv:2009.03300) for base checkpoints: the likeliest letter is the answer.
#   MMLU=path/to/a/copy/of/cais/mmlu evalray run mmlu_likelihood --model hf/PATH
description: Multiple choice in 57 subjects, scored by the likelihood of each letter.
models: [hf/HuggingFaceTB/SmolLM2-135M-Instruct]
tasks:
  inline:
    mmlu:
      func: choice_likelihood
      args: {by_letter: true}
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
      evaluators: [acc]
