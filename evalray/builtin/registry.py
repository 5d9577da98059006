"""The built-in task functions by short name."""

BUILTIN_TASKS = {
    "analyze_codebase": "evalray.builtin.answering:analyze_codebase",
    "bug_fix": "evalray.builtin.bug_fix:bug_fix",
    "choice_likelihood": "evalray.builtin.likelihood:choice_likelihood",
    "code_gen": "evalray.builtin.code_gen:code_gen",
    "complete": "evalray.builtin.likelihood:complete",
    "flutter_bug_fix": "evalray.builtin.bug_fix:flutter_bug_fix",
    "flutter_code_gen": "evalray.builtin.code_gen:flutter_code_gen",
    "mcp_tool": "evalray.builtin.mcp_tool:mcp_tool",
    "perplexity": "evalray.builtin.likelihood:perplexity",
    "python_tests": "evalray.builtin.python_tests:python_tests",
    "question_answer": "evalray.builtin.answering:question_answer",
    "skill_test": "evalray.builtin.answering:skill_test",
}
