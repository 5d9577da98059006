# Two models, three variants and two tasks: twelve cells in one run.
#   evalray run sweep --model openai/SMALL --model openai/LARGE
description: What a context file and a system message do for two models.
models: [openai/gpt-4o-mini, openai/gpt-4o]
generation: {temperature: 0}
variants:
  baseline:
  with_terms:
    files: [jobs/context/shop.md]
  with_terms_terse:
    files: [jobs/context/shop.md]
    task_parameters: {system_message: Answer in one short sentence.}
tasks:
  inline:
    terms:
      func: question_answer
      samples:
        - {id: returns, input: "How long do I have to return something to the shop?", target: 45 days}
        - {id: free, input: "From what amount does the shop deliver for free?", target: 80 euros}
    totals:
      solvers: [chain_of_thought, generate]
      evaluators: [numeric]
      samples:
        - {id: small, input: "What do three 12-euro mugs from the shop cost, delivered?", target: "42"}
        - {id: large, input: "What do two 40-euro lamps from the shop cost, delivered?", target: "80"}
