//! The gallery's options, and that it fails when it should. `tests/guest` runs its recipes.

use std::fs;

use tempfile::TempDir;

use crate::support::{assert_ends, cxemu, text};

const CHECKS: &str = "
import unittest

class Own(unittest.TestCase):
    def test_passes(self):
        pass

    def test_fails(self):
        self.fail('as it should')

    def test_skips(self):
        self.skipTest('so it proves nothing')
";

fn own_gallery(recipes: &[(&str, String)]) -> TempDir {
    let folder = TempDir::new().unwrap();
    for part in ["checks", "recipes"] {
        fs::create_dir(folder.path().join(part)).unwrap();
    }
    fs::write(folder.path().join("checks/own.py"), CHECKS).unwrap();
    for (name, content) in recipes {
        fs::write(folder.path().join("recipes").join(name), content).unwrap();
    }
    folder
}

fn recipe(test: &str) -> String {
    format!("\u{feff}title = '{test}'\r\n[[check]]\r\ntests = ['own.Own.test_{test}']\r\n")
}

#[test]
fn a_check_that_fails_skips_or_is_absent_fails_the_gallery() {
    let folder = own_gallery(&[
        ("101-a.toml", recipe("fails")),
        ("102-b.toml", recipe("passes")),
        ("103-c.toml", recipe("skips")),
        ("104-d.toml", recipe("absent")),
    ]);
    let mut gallery = cxemu(&["gallery", "--from=.", "101", "B", "103", "104"]);
    let output = gallery.current_dir(&folder).output().unwrap();
    assert_ends(&output, 1, &["recipe 101 102 103 104, stock", "as it should"]);
    let table = "     recipe  stock   with the bug put back\n\
                 101  fails   FAILS   there is none\n\
                 102  passes  passes  there is none\n\
                 103  skips   FAILS   there is none\n\
                 104  absent  FAILS   there is none\n";
    assert_eq!(text(&output.stdout), table);
}

#[test]
fn mistakes_are_refused_with_no_boot() {
    let bug = "[bug]\neffect = 'x'\nfails_with = ['x']\n[[bug.edit]]\nreplace = ''\n\
               file = 'drivers/infiniband/hw/mlx5/main.c'\nwithin = 'mlx5_ib_init'\nfind = 'absent'";
    for (name, content, option, cause) in [
        ("101-a.toml", recipe("a"), "102", "no recipe \"102\""),
        ("101-a.toml", recipe("a"), "--broken", "nothing to run"),
        ("a.toml", recipe("a"), "101", "recipes/a.toml: a recipe's file is named like"),
        ("3-again.toml", recipe("a"), "101", "has the number of the recipe `failed-bind`"),
        ("101-a.toml", "title = 'a'\ncheck = []".into(), "101", "needs a check"),
        ("101-a.toml", recipe("a") + "scenario = { card = 2 }", "101", "the nearest is `cards`"),
        ("101-a.toml", recipe("a") + &bug.replace("['x']", "[]"), "101", "`fails_with`"),
        ("101-a.toml", recipe("a") + bug, "--broken", "`mlx5_ib_init` has `absent` 0 times"),
    ] {
        let folder = own_gallery(&[(name, content)]);
        let mut gallery = cxemu(&["gallery", "--from=.", "101", option]);
        assert_ends(&gallery.current_dir(&folder).output().unwrap(), 125, &[cause]);
    }
}

#[test]
fn the_manual_has_a_row_for_each_recipe() {
    let list = text(&cxemu(&["gallery", "--list"]).output().unwrap().stdout);
    let rows = list.lines().skip(1).map(|line| {
        let cells = line.split("  ").map(str::trim).filter(|cell| !cell.is_empty());
        format!("| {} |", cells.take(2).collect::<Vec<_>>().join(" | "))
    });
    let manual = include_str!("../../docs/gallery.md");
    assert!(list.contains("failed-bind"));
    assert_eq!(rows.filter(|row| !manual.contains(row)).collect::<Vec<_>>(), [""; 0]);
}
