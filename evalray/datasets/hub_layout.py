"""Which files of a Hub repository make up a subset's split: by its README's `configs`, or by their names.

The rules are those of "File names and splits" in the Hugging Face Hub's documentation.
"""

import re
from collections.abc import Callable, Collection
from pathlib import Path

from pyarrow.fs import LocalFileSystem
from pydantic import BaseModel, ConfigDict, ValidationError

from evalray.core.errors import DatasetError
from evalray.core.names import nearest
from evalray.datasets.files import DataFile
from evalray.datasets.records import listing, shown

Fetch = Callable[[list[str]], Path]
"""Makes sure that the files which match some globs are on disk, and gives the repository's folder."""

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)\n---", re.DOTALL)
_WORDS = {
    "train": ("train", "training"),
    "validation": ("validation", "valid", "val", "dev"),
    "test": ("test", "testing", "eval", "evaluation"),
}
_NOT_DATA = ("dataset_infos.json", "dataset_info.json", "dataset_dict.json", "config.json")


class _Lenient(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)


class _Split(_Lenient):
    split: str
    path: str | list[str]


class _Subset(_Lenient):
    config_name: str = "default"
    default: bool = False
    data_dir: str = ""
    data_files: str | list[str] | list[_Split] | dict[str, str | list[str]] | None = None

    def splits(self) -> dict[str, list[str]]:
        files = self.data_files or {}
        if not isinstance(files, dict):
            named = {each.split: each.path for each in files if isinstance(each, _Split)}
            files = named or {"train": files if isinstance(files, str) else list(map(str, files))}
        return {
            split: [str(Path(self.data_dir, each)) for each in ([paths] if isinstance(paths, str) else paths)]
            for split, paths in files.items()
        }


class _Card(_Lenient):
    configs: list[_Subset] | None = None


def split_files(name: str, fetch: Fetch, subset: str | None, split: str | None) -> list[str]:
    subsets = {each.config_name: each for each in _card(name, fetch(["README.md"]) / "README.md")}
    if subsets:
        default = next((key for key, each in subsets.items() if each.default), "default")
        chosen = subsets[_choose(name, "subset", subset, subsets, default)]
    else:
        chosen = _Subset(data_dir="" if subset in (None, "default") else subset)
    if splits := chosen.splits():
        split = _choose(name, "split", split, splits, None)
        found = matching(fetch, splits[split])
    else:
        found = _by_name(name, fetch, chosen.data_dir, split)
    if not found:
        what = " and ".join(f'{k} "{shown(v)}"' for k, v in (("subset", subset), ("split", split)) if v)
        raise DatasetError(f"{name}: there is no dataset file for {what or 'it'}. Check the names.")
    return found


def matching(fetch: Fetch, patterns: list[str]) -> list[str]:
    # Here `**` may stand within a name, as in `**.csv`.
    patterns = [re.sub(r"\*\*(?!/)", "**/*", re.sub(r"(?<=[^/])\*\*", "*", each)) for each in patterns]
    inside = [each for each in patterns if not Path(each).is_absolute() and ".." not in Path(each).parts]
    folder = fetch(inside)
    found = (path for pattern in inside for path in sorted(folder.glob(pattern)))
    return list(dict.fromkeys(str(path) for path in found if _is_data(path, folder)))


def _is_data(path: Path, folder: Path) -> bool:
    hidden = any(part.startswith((".", "__")) for part in path.relative_to(folder).parts)
    known = DataFile(path.name, LocalFileSystem(), path.name).format is not None
    return known and not hidden and path.name not in _NOT_DATA and path.is_file()


def _card(name: str, readme: Path) -> list[_Subset]:
    import yaml

    try:
        head = _FRONT_MATTER.match(readme.read_text(encoding="utf-8-sig")) if readme.is_file() else None
        return _Card.model_validate((head and yaml.safe_load(head[1])) or {}).configs or []
    except (yaml.YAMLError, ValidationError, UnicodeDecodeError) as error:
        raise DatasetError(
            f"{name}: the configs in its README.md cannot be read: {shown(error, 200)}. "
            "Name its files instead."
        ) from None


def _choose(name: str, kind: str, given: str | None, known: Collection[str], default: str | None) -> str:
    choice = given or (next(iter(known)) if len(known) == 1 else default)
    if choice is not None and choice in known:
        return choice
    problem = f'there is no {kind} "{shown(given)}".{nearest(given, known)}' if given else f"choose a {kind}."
    raise DatasetError(f"{name}: {problem} It has: {listing(known)}.")


def _by_name(name: str, fetch: Fetch, within: str, split: str | None) -> list[str]:
    """A split's own name goes before its synonyms, since a dataset may have both `dev` and `val`."""
    base = Path(within)

    def named(words: Collection[str]) -> list[str]:
        globs = [str(base / "**" / glob) for word in words for glob in (f"*{word}*", f"*{word}*/**")]
        word = re.compile(rf"(?:^|[-._ /\d])(?:{'|'.join(map(re.escape, words))})[-._ /\d]")
        root = fetch(globs) / base
        paths = sorted(matching(fetch, globs))
        return [path for path in paths if word.search(Path(path).relative_to(root).as_posix())]

    if split and (found := named([split]) or named(_WORDS.get(split, (split,)))):
        return found
    if split not in (None, "train"):
        return []
    splits = {each: files for each, words in _WORDS.items() if (files := named(words))}
    if not splits:
        return matching(fetch, [str(base / "**")])
    return splits[_choose(name, "split", split, splits, None)]
