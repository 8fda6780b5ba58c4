outrider_test(base SOURCES dtype_test.cpp files_test.cpp host_test.cpp LIBRARIES outrider_base)
