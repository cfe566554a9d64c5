sources += files('cells.c', 'heading.c', 'html.c', 'lanes.c', 'listing.c', 'svg.c')

sources += files('histograms.c', 'sharing.c')

embed = find_program('embed')
foreach name, parts : {
  'body': ['body.html'],
  'style': ['page.css', 'histograms.css', 'sharing.css'],
  'script': ['common.js', 'model.js', 'address.js', 'frames.js', 'flame.js', 'timeline.js',
    'filters.js', 'table.js', 'code.js', 'page.js'],
}
  sources += custom_target(input: parts, output: 'page_@0@.c'.format(name), capture: true,
    command: [embed, 'page_' + name, '@INPUT@'])
endforeach
