"""A view turns a column into evidence for each class.

| module | column | evidence |
|---|---|---|
| `words` | text | counts of words, stems and pairs |
| `linear` | text | a support vector machine on words, pairs and character n-grams |
| `categories` | category | the classes of the rows that have this value |
| `numbers` | number | the classes of the rows that have a value like this |
| `vectors` | vector | the distance to each class's mean |
| `recurring` | the whole row | the labels of its duplicates |

A view's evidence has one term or more, and training learns their stacking weights.
"""
