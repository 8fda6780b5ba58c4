outrider_test(media SOURCES public_address_test.cpp LIBRARIES outrider_net)
