sources += files('cells.c', 'heading.c', 'html.c', 'svg.c')

embed = find_program('embed')
foreach name, parts : {
  'body': ['body.html'],
  'style': ['page.css'],
  'script': ['common.js', 'model.js', 'frames.js', 'flame.js', 'timeline.js', 'table.js', 'page.js'],
}
  sources += custom_target(input: parts, output: 'page_@0@.c'.format(name), capture: true,
    command: [embed, 'page_' + name, '@INPUT@'])
endforeach
