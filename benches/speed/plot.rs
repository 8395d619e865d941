//! Throughput against message size.

use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;

use crate::table::size_name;
use crate::{Figures, SIZES};

const LINES: [(&str, &str, RGBColor); 4] = [
    ("memcpy", "throughput/memcpy", RGBColor(140, 140, 140)),
    ("cxemu in the process", "throughput/write", RGBColor(0, 114, 178)),
    ("cxemu in a guest", "cxemu/write", RGBColor(0, 158, 115)),
    ("Soft-RoCE in that guest", "Soft-RoCE/write", RGBColor(213, 94, 0)),
];

pub fn draw(figures: &Figures, path: &Path) -> Result<()> {
    let area = SVGBackend::new(path, (760, 440)).into_drawing_area();
    area.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&area)
        .margin(24)
        .x_label_area_size(44)
        .y_label_area_size(56)
        .build_cartesian_2d(0..SIZES.len() - 1, (0.01..1000.0).log_scale())?;
    chart
        .configure_mesh()
        .light_line_style(TRANSPARENT)
        .label_style(("sans-serif", 15))
        .x_desc("Size of an RC WRITE")
        .x_label_formatter(&|&place| size_name(SIZES[place]))
        .y_desc("Gb/s")
        .y_label_formatter(&|rate| rate.to_string())
        .draw()?;
    for (label, name, colour) in LINES {
        let rate = |size| figures.get(&format!("{name}/{size}")).map(|bytes| bytes * 8.0 / 1e9);
        let points = (0..).zip(SIZES).filter_map(|(place, size)| Some((place, rate(size)?)));
        let style = colour.stroke_width(2);
        chart
            .draw_series(LineSeries::new(points, style))?
            .label(label)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
    }
    let mut legend = chart.configure_series_labels();
    legend.position(SeriesLabelPosition::LowerRight).label_font(("sans-serif", 15));
    legend.background_style(WHITE).draw()?;
    Ok(area.present()?)
}
