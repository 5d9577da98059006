description: Two questions, to see that the cluster reaches its model and its storage.
models: [openai/gpt-4o-mini]
tasks:
  inline:
    sums:
      samples:
        - {id: add, input: What is 17 + 25? End with the number., target: "42"}
        - {id: multiply, input: What is 12 * 12? End with the number., target: "144"}
      evaluators: [numeric]
