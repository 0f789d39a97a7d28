"""Estimate the share of each class among unlabelled texts, allowing for the classifier's mistakes.

posterity shares reviews.model this_month.csv --plot shares.png
"""

import argparse

from posterity.cli import classifiers, output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    classifiers.add_model_argument(parser)
    classifiers.add_file_arguments(parser, labelled=False, default="as in training, or the only one")
    output.add_arguments(parser)


def run(args: argparse.Namespace) -> None:
    model = classifiers.load_text_classifier(args.model, args, "shares")
    result = model.shares(classifiers.open_inputs(args, model).data)
    output.show_result(args, result.build_page, result.to_dict, lambda: [result.build_figure()])
