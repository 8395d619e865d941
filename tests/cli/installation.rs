//! cxemu outside its checkout: the ways to install it, `doctor`, and the cache's commands.

use std::fs;

use tempfile::TempDir;

use crate::support::{assert_ends, cxemu, script, text};

#[test]
fn the_package_declares_its_needs_and_has_pages_and_completions() {
    let (_, output) = script(
        r#"package=$(DPKG_DEB_COMPRESSOR_TYPE=none "$0/scripts/build-deb" "$1" .)
        dpkg-deb --field "$package" Depends
        dpkg-deb --extract "$package" .
        zgrep -c 'driver.-patch' usr/share/man/man1/cxemu-run.1.gz > /dev/null
        usr/bin/cxemu gallery --list
        source usr/share/bash-completion/completions/cxemu
        COMP_WORDS=(cxemu run --pc) COMP_CWORD=2
        set +eu; _cxemu cxemu --pc run; echo "offers ${COMPREPLY[*]}""#,
    );
    for part in ["libc6 (>= ", "mmdebstrap", "manual-binding", "offers --pcap\n"] {
        assert!(output.contains(part), "no `{part}` in {output}");
    }
}

#[test]
#[ignore = "long: run with --include-ignored"]
fn each_installation_runs_the_demo() {
    let (_, output) = script(
        r#"export CARGO_TARGET_DIR=$PWD/target CXEMU_CACHE=$PWD/cache
        git clone --quiet "$0" source
        cargo install --locked --root from-git --git "file://$PWD/source" cxemu
        cargo install --locked --root from-path --path source
        dpkg-deb --extract "$(source/scripts/build-deb)" from-deb
        rm -rf source target
        for folder in from-git from-path from-deb/usr; do "$folder/bin/cxemu" demo; done"#,
    );
    assert_eq!(output.matches("$ ib_write_bw").count(), 6);
}

#[test]
fn the_doctor_names_what_is_missing_and_its_remedy() {
    let cache = TempDir::new().unwrap();
    let doctor = || {
        let mut doctor = cxemu(&["doctor"]);
        doctor.env("CXEMU_CACHE", cache.path());
        doctor
    };
    assert_ends(&doctor().output().unwrap(), 0, &[]);
    for (name, value, line) in [
        ("PATH", "/nonexistent", "missing  mmdebstrap  needed to fetch from Debian: sudo apt-get"),
        ("CXEMU_QEMU", "/nonexistent", "missing  QEMU        cannot find"),
        ("CXEMU_CACHE", "/dev/null/cache", "missing  cache       cannot use /dev/null/cache"),
    ] {
        let output = doctor().env(name, value).output().unwrap();
        assert_ends(&output, 1, &[]);
        assert!(text(&output.stdout).contains(line), "{}", text(&output.stdout));
    }
}

#[test]
fn the_cache_is_listed_and_cleaned_by_name() {
    let folder = TempDir::new().unwrap();
    for entry in ["entries/image-01", "entries/kernel-stable-02"] {
        fs::create_dir_all(folder.path().join(entry)).unwrap();
    }
    fs::write(folder.path().join("notes"), "the user's own").unwrap();
    let cache = |arguments: &[&str]| {
        cxemu(&["cache"]).args(arguments).env("CXEMU_CACHE", folder.path()).output().unwrap()
    };
    let names = || {
        let list = text(&cache(&["list"]).stdout);
        Vec::from_iter(list.lines().flat_map(|line| line.split(' ').next())).join(" ")
    };
    assert_ends(&cache(&["clean", "image", "kernel"]), 125, &[r#"no "kernel""#]);
    assert_eq!(names(), "image kernel-stable");
    assert_ends(&cache(&["clean", "Image"]), 0, &["removed image"]);
    assert_eq!(names(), "kernel-stable");
    assert_ends(&cache(&["clean"]), 0, &[]);
    assert!(names().is_empty() && folder.path().join("notes").exists());
}
