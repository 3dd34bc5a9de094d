"""Assignments: handouts, checks and grading. See docs/teaching.md and docs/grading.md.

markers, assignment, validation, handout   the assignment directory, and what is built from it
checks, session, scoring, recording        running the checks
tolerance, feedback                        comparing results
submission, statements, program            reading and executing a student's file
student, process, worker, wire             the worker process and its protocol
sandbox, linux                             confining the worker
grading, report, commands                  results, and the command line
gradescope, requirements                   the autograder
"""

from tinyrnn.teach.assignment import Mistake
from tinyrnn.teach.checks import compare, generator, points
from tinyrnn.teach.grading import grade, grade_class
from tinyrnn.teach.handout import assign, check

__all__ = ["Mistake", "assign", "check", "compare", "generator", "grade", "grade_class", "points"]
