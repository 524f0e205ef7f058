# The self-test, inside the application. The tests under Python/ run with pytest, on slicer-core.
slicer_add_python_unittest(SCRIPT ${CMAKE_SOURCE_DIR}/MultiAtlasFusion/MultiAtlasFusion.py)
