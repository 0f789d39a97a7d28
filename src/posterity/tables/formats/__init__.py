"""One reader per file format, all subclasses of `base.TableFile`."""
