//! The links, such as `mpirun` and `cc`, that packages make with `update-alternatives`.

use std::os::unix::fs::symlink;

use anyhow::Result;

use super::debian::Tree;

/// Each (link, target) that these maintainer scripts spell out.
fn declared(scripts: &str) -> Vec<(String, String)> {
    let scripts = scripts.replace("\\\n", " ");
    let commands = scripts.lines().filter(|line| line.contains("update-alternatives"));
    let links_of = |words: Vec<String>| -> Vec<_> {
        let link = |words: &[String]| match words {
            [option, link, _, target] if option == "--install" || option == "--slave" => {
                Some((link.clone(), target.clone()))
            }
            _ => None,
        };
        words.windows(4).filter_map(link).collect()
    };
    commands.filter_map(shlex::split).flat_map(links_of).collect()
}

/// Makes the links whose targets are in `tree`. Of several with one name, the first stands.
pub fn link(tree: &Tree, scripts: &str) -> Result<()> {
    let root = tree.0.canonicalize()?;
    for (link, target) in declared(scripts) {
        let [place, file] = [&link, &target].map(|path| root.join(path.trim_start_matches('/')));
        let folder = place.parent().and_then(|folder| folder.canonicalize().ok());
        if folder.is_some_and(|folder| folder.starts_with(&root))
            && file.symlink_metadata().is_ok()
            && place.symlink_metadata().is_err()
        {
            symlink(target, place)?;
        }
    }
    Ok(())
}

#[test]
fn commands_may_span_lines() {
    let script = "if true; then\n update-alternatives --quiet \\\n --install /bin/a a /bin/a.x 5 \\\n --slave '/bin/b' b /bin/b.x\nfi\necho --install 1 2 3";
    let pair = |link: &str, target: &str| (link.to_owned(), target.to_owned());
    assert_eq!(declared(script), [pair("/bin/a", "/bin/a.x"), pair("/bin/b", "/bin/b.x")]);
}
