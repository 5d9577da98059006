import unittest

from intervals import merge


class MergeTest(unittest.TestCase):
    def test_overlapping_intervals_join(self):
        self.assertEqual(merge([(4, 8), (1, 5), (10, 11)]), [(1, 8), (10, 11)])

    def test_an_interval_inside_another_changes_nothing(self):
        self.assertEqual(merge([(1, 10), (2, 3), (5, 6)]), [(1, 10)])
