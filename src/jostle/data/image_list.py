"""A text file that gives each image's path, and its label unless the path does."""

import re
from pathlib import PurePosixPath

from jostle.data.columns import FILE_NAMES, Choice, matching
from jostle.data.csv_table import CsvTable
from jostle.data.folders import file_reader, is_image, on_disk
from jostle.data.labels import Labels
from jostle.data.source import Source
from jostle.errors import InputError
from jostle.names import listed


def find_file_column(table: CsvTable, choice: Choice) -> int | None:
    """Find the column of paths, if the table lists images. Cells count for more than names."""
    kept = {table.columns[n]: n for n in choice.kept(table.columns)}
    usual = matching(kept, [" ".join(FILE_NAMES)])
    present, missing = [], []
    for name, n in kept.items():
        cells = [row[n] for row in table.first_rows if n < len(row)]
        images = list(filter(is_image, cells))
        if any(on_disk(table.path.parent, cell) for cell in (cells if name in usual else images)):
            present.append(name)
        elif images:
            missing.append(name)
    # A column such as `id` or `name` may just as well stand beside features.
    found = present or missing or (usual if len(kept) == 2 else [])
    if len(found := matching(found, FILE_NAMES) or found) > 1:
        raise InputError(
            f"In {table.path}, any of {listed(found)} could hold the images' paths. Leave out the "
            "others with --ignore-column."
        )
    return kept[found[0]] if found else None


def read_image_list(table: CsvTable, file_column: int, choice: Choice) -> Source:
    names, root, notices, files = table.columns, table.path.parent, table.notices, []
    for row, path in enumerate(table.values(file_column)):
        if (file := on_disk(root, path)) is None:
            raise InputError(
                f"{table.place(row)} names {path!r}, but {str(root / path)!r} is no file. Give "
                "paths from the folder that the list is in, or absolute ones."
            )
        files.append(file)
    if len(names) == 1:  # as RobustBench's list of ImageNet
        folders = [PurePosixPath(file).parent.name for file in files]
        if "" in folders or (len(set(folders)) == 1 and not re.fullmatch(r"n?\d+", folders[0])):
            raise InputError(
                f"{table.path} lists images without labels, and they do not lie in a folder for "
                "each class. Add a column of labels, under the header file,label."
            )
        return Source(file_reader(root, files), Labels.from_text(folders), files, notices)
    others = [n for n in choice.kept(names) if n != file_column]
    is_pair = len(others) == 1 and not table.header and not choice.label_column
    label = others[0] if is_pair else choice.label(names, others, table.path)
    notices = [*notices, *choice.doubts(names[label], [names[n] for n in others])]
    return Source(file_reader(root, files), table.labels(label), files, notices)
