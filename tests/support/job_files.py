"""A small project in the layout of dash_evals."""

from pathlib import Path
from textwrap import dedent

PROJECT = {
    "tasks/quiz/task.yaml": """\
        func: question_answer
        system_message: Be exact.
        metadata: {tags: [easy, text]}
        inspect_task_args: {time_limit: 60, config: {temperature: 0.5}}
        dataset:
          samples:
            paths: [samples/*.yaml]
            inline:
              - {id: last, input: Third, target: c}
        """,
    "tasks/quiz/samples/two.yaml": """\
        id: first
        input: First
        target: a
        metadata: {tags: "dart, state", difficulty: hard}
        ---
        id: second
        input: Second
        target: b
        choices: [a, b]
        metadata: {tags: [dart]}
        """,
    "tasks/bug_fix/task.yaml": """\
        metadata: {tags: [code]}
        files: {/workspace: project}
        setup: prepare.sh
        dataset:
          samples:
            inline:
              - {id: crash, input: Fix it, target: Fixed, metadata: {tests: checks/*.py}}
        """,
    "tasks/bug_fix/project/lib/app.py": "broken = True\n",
    "tasks/bug_fix/project/.env": "PRIVATE=1\n",
    "tasks/bug_fix/checks/app_test.py": "assert True\n",
    "tasks/bug_fix/prepare.sh": "echo ready\n",
    "context/guide.md": """\
        ---
        title: Guide
        version: 1.10
        description: How
        updated: 2024-01-05
        ---
        Read me.
        """,
    "skills/tidy/SKILL.md": "---\nname: tidy\ndescription: Tidies\n---\nSort it.\n",
}


def write_files(root: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(dedent(text), encoding="utf-8")
