# An agent gets a shell and an editor in a copy of a small project. Hidden tests score its fix.
#   evalray run fix_bug --model openai/NAME
description: An agent repairs a Python function.
models: [openai/gpt-4o-mini]
sandbox: bubblewrap
save_examples: true
tasks:
  inline:
    intervals:
      func: bug_fix
      args: {toolchain: python}
      message_limit: 40
      samples:
        - id: nested
          input: merge([(1, 10), (2, 3)]) returns [(1, 3)], so part of the first interval is lost.
          target: The merged interval keeps the later of the two ends.
          workspace: projects/intervals
          tests: {test_intervals.py: projects/intervals_test.py}
