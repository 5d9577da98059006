# Open weights on this machine, with no key and no server. It needs: pip install ".[hf]"
#   evalray run local --out runs/local
description: Short questions for a small open model. The questions are model-written.
models: [hf/HuggingFaceTB/SmolLM2-135M-Instruct]
generation: {max_tokens: 40}
tasks:
  inline:
    facts:
      evaluators: [contains]
      samples:
        - {id: france, input: "What is the capital of France?", target: Paris}
        - {id: australia, input: "What is the capital of Australia?", target: Canberra}
        - {id: planet, input: "Which is the largest planet in the solar system?", target: Jupiter}
        - {id: hamlet, input: "Who wrote Hamlet?", target: Shakespeare}
        - {id: gold, input: "What is the chemical symbol for gold?", target: Au}
        - {id: ocean, input: "Which ocean lies between Africa and Australia?", target: Indian}
        - {id: brazil, input: "Which language do most people in Brazil speak?", target: Portuguese}
        - {id: product, input: "What is 17 times 6?", target: "102"}
