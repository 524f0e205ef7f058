include(Files.cmake)

slicerMacroBuildScriptedModule(
  NAME MultiAtlasFusion
  SCRIPTS ${MODULE_SCRIPTS}
  RESOURCES ${MODULE_DATA}
  WITH_GENERIC_TESTS
  )

# The macro silently drops a resource that lies above this folder. What is copied here is installed with the module.
foreach(file IN LISTS EXTENSION_RESOURCES)
  configure_file(../${file} ${CMAKE_BINARY_DIR}/${Slicer_QTSCRIPTEDMODULES_LIB_DIR}/${file} COPYONLY)
endforeach()
