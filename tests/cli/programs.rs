//! The user's own programs and images in a guest.

use std::fs;
use std::process::Command;

use cxemu_harness::guest::{Cache, Monitor};
use tempfile::TempDir;

use crate::support::{assert_ends, cxemu, guest, text};

#[test]
fn a_program_outside_the_folder_comes_with_the_library_that_the_guest_lacks() {
    let parent = TempDir::new().unwrap();
    let build = r#"mkdir folder 'a lib'
        echo 'int answer(void) { return 42; }' | gcc -xc -shared -o 'a lib/libanswer.so' -
        echo 'int answer(void), puts(char *); char *getenv(char *);
            int main(void) { puts(getenv("RUST_LOG")); return answer() + !!getenv("SECRET"); }' |
            gcc -xc -o 'the program' - -L'a lib' -lanswer"#;
    assert!(
        Command::new("sh").args(["-ec", build]).current_dir(&parent).status().unwrap().success()
    );
    let mut run = cxemu(&["run", "--cards=0", "--cpus=1", "--", "../the program"]);
    run.current_dir(parent.path().join("folder"))
        .env("LD_LIBRARY_PATH", parent.path().join("a lib"));
    let output = run.env("RUST_LOG", "a 'b'").env("SECRET", "1").output().unwrap();
    assert_ends(&output, 42, &[]);
    assert_eq!(text(&output.stdout), "a 'b'\n");
}

#[test]
fn an_image_is_the_root_and_stays_unchanged() {
    assert_ends(&guest(&["--root=/dev/null"], "").output().unwrap(), 125, &["not a folder"]);
    assert_ends(&cxemu(&["prepare"]).output().unwrap(), 0, &[]);
    let entries = Cache::from_env(Monitor::default()).unwrap().entries().unwrap();
    let tools = entries.iter().find(|entry| entry.name == "tools").unwrap();
    let (image, folder) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    fs::create_dir(image.path().join("bin")).unwrap();
    fs::copy(tools.path.join("tree/usr/bin/busybox"), image.path().join("bin/busybox")).unwrap();
    std::os::unix::fs::symlink("/bin/busybox", image.path().join("bin/sh")).unwrap();

    let script = "test ! -e /usr/bin/bash; touch /bin/new; ls /dev/infiniband/uverbs0 > seen
        cxemu ctl counters | grep -x 'rx_write_requests 0'";
    let mut run = cxemu(&["run", "--cpus=1", "--root"]);
    run.arg(image.path()).args(["--", "sh", "-ec", script]).current_dir(&folder);
    assert_ends(&run.output().unwrap(), 0, &[]);
    assert_eq!(
        fs::read_to_string(folder.path().join("seen")).unwrap(),
        "/dev/infiniband/uverbs0\n"
    );
    assert_eq!(walkdir::WalkDir::new(&image).into_iter().count(), 4);
}
