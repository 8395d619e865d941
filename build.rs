//! Lists the gallery's files, so that the program carries them.

use std::error::Error;
use std::path::Path;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    let mut rows = Vec::new();
    for folder in ["checks", "recipes"] {
        println!("cargo::rerun-if-changed=gallery/{folder}");
        for file in fs::read_dir(Path::new("gallery").join(folder))? {
            let path = fs::canonicalize(file?.path())?;
            if let Some(name) = path.file_name().filter(|_| path.is_file()) {
                rows.push(format!(
                    "({:?}, include_bytes!({path:?})),",
                    Path::new(folder).join(name)
                ));
            }
        }
    }
    rows.sort();
    let list = Path::new(&env::var("OUT_DIR")?).join("gallery.rs");
    Ok(fs::write(list, format!("&[{}]", rows.concat()))?)
}
