//! Checks every declared layout, opcode and register id against the kernel's own headers.
//!
//! The C compiler gives the answers: a generated program prints the value of one expression for
//! each size, offset, width and constant.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Write;
use std::fs;
use std::ops::RangeInclusive;
use std::path::Path;
use std::process::Command;

use cxemu_harness::guest::{Cache, Kernel, Monitor};
use cxemu_ifc::{Description, Opcode, RegisterId};
use regex::Regex;

/// What the definitions need from the rest of the kernel.
const PRELUDE: &str = r"
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
typedef uint8_t u8, __u8;
typedef uint16_t u16, __u16, __be16;
typedef uint32_t u32, __u32, __be32;
typedef uint64_t u64, __u64, __be64;
#define BIT(n) (1UL << (n))
#define __packed __attribute__((packed))
#define DECLARE_FLEX_ARRAY(type, name) type name[0]
#define struct_group(name, ...) union { struct { __VA_ARGS__ }; struct { __VA_ARGS__ } name; }
";

/// In the order in which they include each other.
const HEADERS: [&str; 5] = ["mlx5_ifc_fpga.h", "mlx5_ifc.h", "device.h", "driver.h", "qp.h"];

/// The structures, enums and constants of the headers. Whole headers would need the whole kernel.
struct Definitions {
    texts: Vec<String>,
    /// The text that defines each name.
    by_name: HashMap<String, usize>,
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

impl Definitions {
    fn read(folder: &Path) -> Self {
        let source = HEADERS.map(|name| fs::read_to_string(folder.join(name)).unwrap()).concat();
        let source = Regex::new(r"(?s)/\*.*?\*/").unwrap().replace_all(&source, "");
        let definition = r"(?m)^(?:(?:struct|union) (\w+)|enum\b[^{;(]*)\s*\{(?s:.*?)^\}.*|^#define\s+(\w+)[ \t].*";
        let enumerator = Regex::new(r"[{,]\s*([A-Z]\w*)").unwrap();
        let (mut texts, mut by_name) = (Vec::new(), HashMap::new());
        for found in Regex::new(definition).unwrap().captures_iter(&source) {
            let names = match found.get(1).or(found.get(2)) {
                Some(name) => vec![name.as_str().to_owned()],
                None => enumerator.captures_iter(&found[0]).map(|e| e[1].to_owned()).collect(),
            };
            by_name.extend(names.into_iter().map(|name| (name, texts.len())));
            texts.push(found[0].to_owned());
        }
        Self { texts, by_name }
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.by_name.get(name).map(|&index| self.texts[index].as_str())
    }

    /// The definitions that `code` needs, directly or not, in their original order.
    fn needed_by(&self, code: &str) -> String {
        let (mut needed, mut pending) = (BTreeSet::new(), vec![code]);
        while let Some(text) = pending.pop() {
            for &index in words(text).filter_map(|word| self.by_name.get(word)) {
                if needed.insert(index) {
                    pending.push(&self.texts[index]);
                }
            }
        }
        needed.into_iter().map(|index| format!("{}\n", self.texts[index])).collect()
    }
}

/// A C expression, and the values that agree with our declaration.
struct Check {
    subject: String,
    expression: String,
    allowed: RangeInclusive<usize>,
}

#[derive(Default)]
struct Checks {
    checks: Vec<Check>,
    /// What we declare and the headers lack.
    absent: Vec<String>,
    /// In an older kernel a number may lack its top bits, which were reserved then.
    is_older: bool,
}

impl Checks {
    fn add(&mut self, subject: String, expression: String, allowed: RangeInclusive<usize>) {
        self.checks.push(Check { subject, expression, allowed });
    }

    fn add_layout(&mut self, kernel: &Definitions, layout: &Description) {
        // The driver keeps these two out of its headers; a command with no more fields stands in.
        let name = match layout.name {
            "mlx5_ifc_mbox_in_bits" => "mlx5_ifc_alloc_pd_in_bits",
            "mlx5_ifc_mbox_out_bits" => "mlx5_ifc_nop_out_bits",
            // These are in a header of the driver's own, which Debian's header packages lack.
            "mlx5_ifc_vhca_state_context_bits"
            | "mlx5_ifc_vhca_state_field_select_bits"
            | "mlx5_ifc_query_vhca_state_in_bits"
            | "mlx5_ifc_query_vhca_state_out_bits"
            | "mlx5_ifc_modify_vhca_state_in_bits" => return,
            name => name,
        };
        let Some(definition) = kernel.get(name) else { return self.absent.push(name.into()) };
        let kind = words(definition).next().unwrap();
        // In mlx5_ifc.h each byte stands for one bit.
        let unit = if name.starts_with("mlx5_ifc_") { 1 } else { 8 };
        let size = format!("{unit} * sizeof({kind} {name})");
        self.add(format!("{name}: size"), size, layout.bits..=layout.bits);
        for field in layout.fields {
            let (subject, member) = (format!("{name}.{}", field.name), field.member);
            let path = member.unwrap_or(field.name);
            if !words(definition).any(|word| Some(word) == words(path).next()) {
                self.absent.push(subject);
                continue;
            }
            let start = format!("{unit} * offsetof({kind} {name}, {path})");
            let end = format!("{start} + {unit} * sizeof((({kind} {name} *)0)->{path})");
            let ours = field.offset..field.offset + field.width;
            let (starts, ends) = match member {
                Some(_) => (0..=ours.start, ours.end..=layout.bits),
                None if self.is_older => (ours.start..=ours.end - 1, ours.end..=ours.end),
                None => (ours.start..=ours.start, ours.end..=ours.end),
            };
            self.add(format!("{subject}: the start of {path}"), start, starts);
            self.add(format!("{subject}: the end of {path}"), end, ends);
        }
    }

    fn add_constant(&mut self, kernel: &Definitions, prefixes: &[&str], name: &str, value: u16) {
        let mut spellings = prefixes.iter().map(|prefix| format!("{prefix}{name}"));
        match spellings.find(|spelling| kernel.get(spelling).is_some()) {
            Some(constant) => self.add(constant.clone(), constant, value.into()..=value.into()),
            None => self.absent.push(name.into()),
        }
    }

    /// Compiles and runs the checks, and describes those that fail.
    fn failures(&self, kernel: &Definitions) -> Vec<String> {
        let mut main = String::from("static const size_t values[] = {\n");
        self.checks.iter().for_each(|check| writeln!(main, "{},", check.expression).unwrap());
        main += r#"};
            int main(void) {
                for (size_t i = 0; i < sizeof values / sizeof *values; i++)
                    printf("%zu\n", values[i]);
            }"#;
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let [source, program] = ["layouts.c", "layouts"].map(|name| folder.path().join(name));
        fs::write(&source, [PRELUDE, &kernel.needed_by(&main), &main].concat()).unwrap();
        run(Command::new("cc").arg(&source).arg("-o").arg(&program));
        let output = run(&mut Command::new(&program));
        let values: Vec<usize> = output.lines().map(|line| line.parse().unwrap()).collect();
        assert_eq!(values.len(), self.checks.len());
        (self.checks.iter().zip(values))
            .filter(|(check, value)| !check.allowed.contains(value))
            .map(|(Check { subject, allowed, .. }, value)| {
                format!(
                    "{subject} is {value:#x} in the kernel, but our declaration needs {allowed:#x?}"
                )
            })
            .collect()
    }
}

fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Checks all that the kernel's headers define.
fn compare(kernel: Kernel) -> Checks {
    let cache = Cache::from_env(Monitor::default()).unwrap();
    let mut checks = Checks { is_older: kernel == Kernel::Stable, ..Checks::default() };
    let kernel = Definitions::read(&kernel.mlx5_headers(&cache).unwrap());
    cxemu_ifc::descriptions().for_each(|layout| checks.add_layout(&kernel, layout));
    for (_, opcode) in Opcode::NAMED {
        let prefixes = ["MLX5_CMD_OP_", "MLX5_CMD_OPCODE_"];
        checks.add_constant(&kernel, &prefixes, &opcode.driver_name(), opcode.0);
    }
    for (name, register) in RegisterId::NAMED {
        checks.add_constant(&kernel, &["MLX5_REG_"], name, register.0);
    }
    println!("{} checks; absent from the headers: {:?}", checks.checks.len(), checks.absent);
    let failures = checks.failures(&kernel);
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    checks
}

#[test]
fn the_latest_kernel_has_every_declaration() {
    assert_eq!(compare(Kernel::Latest).absent, Vec::<String>::new());
}

#[test]
fn the_stable_kernel_agrees_on_all_that_it_has() {
    let Checks { checks, absent, .. } = compare(Kernel::Stable);
    assert!(absent.len() * 20 < checks.len(), "too much is absent: {absent:?}");
}
