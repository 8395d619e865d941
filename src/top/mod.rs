//! `cxemu top`.

mod sample;
mod view;

use std::io::{IsTerminal, Write, stdout};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};

use crate::options::{ControlOption, seconds};
use sample::Sample;
use view::View;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    control: ControlOption,
    /// The time between two readings
    #[arg(long, value_name = "SECONDS", value_parser = seconds, default_value = "1")]
    interval: Duration,
    /// Print one interval as text, as is done when the output is no terminal
    #[arg(long)]
    once: bool,
}

pub fn execute(args: Args) -> Result<u8> {
    let path = args.control.path()?;
    let first = Sample::take(&path)?;
    if args.once || !stdout().is_terminal() {
        std::thread::sleep(args.interval);
        write!(stdout(), "{}", View::between(&first, &Sample::take(&path)?).to_text())?;
        return Ok(0);
    }
    let watched = watch(&mut ratatui::try_init()?, &path, args.interval, first);
    ratatui::try_restore()?;
    watched.map(|()| 0)
}

fn watch(
    terminal: &mut DefaultTerminal,
    path: &Path,
    interval: Duration,
    mut last: Sample,
) -> Result<()> {
    let (mut view, mut paused) = (View::between(&last, &last), false);
    let mut due = Instant::now() + interval;
    loop {
        terminal.draw(|frame| view.draw(frame.area(), frame.buffer_mut(), paused))?;
        if !event::poll(due.saturating_duration_since(Instant::now()))? {
            if !paused {
                let next = Sample::take(path)?;
                (view, last) = (View::between(&last, &next), next);
            }
            due = Instant::now() + interval;
        } else if let Event::Key(key) = event::read()? {
            match key.code {
                KeyCode::Char('q') | KeyCode::Esc => return Ok(()),
                KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => {
                    return Ok(());
                }
                KeyCode::Char(' ') => paused = !paused,
                _ => {}
            }
        }
    }
}
